"""The short campaign: every scenario, wire format and fault."""

from tests.campaign.campaign import Tally
from tests.campaign.plans import FAULTS, OUTAGES
from tests.campaign.scenarios import PROVIDERS, SCENARIOS


def run(campaign, seeds):
    tally = Tally()
    for seed in seeds:
        tally.add(campaign.run(seed))
    assert not tally.failures, "\n".join(tally.failures.values())
    return tally


def scenarios(*, need_docker):
    return {name for name, scenario in SCENARIOS.items() if scenario.needs_docker == need_docker}


def test_no_fault_changes_a_verdict_or_passes_a_budget(campaign):
    tally = run(campaign, range(1, 19))

    assert {setting.scenario for setting in tally.runs} == scenarios(need_docker=False)
    assert len({(setting.wire, setting.streamed) for setting in tally.runs}) == 2 * len(PROVIDERS)
    assert set(+tally.struck) == set(FAULTS) - set(OUTAGES)


def test_nor_does_an_engine_that_goes_away(campaign_with_docker):
    tally = run(campaign_with_docker, (20, 40, 120))

    assert {setting.scenario for setting in tally.runs} == scenarios(need_docker=True)
    assert set(+tally.struck) >= set(OUTAGES)
