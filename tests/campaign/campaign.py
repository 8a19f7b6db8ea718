"""Running seeds: the starts with faults, one more without, and the count of what struck."""

from collections import Counter
from dataclasses import dataclass, field

from tests.campaign import checks
from tests.campaign.plans import CALLS_SPENT, COMMAND, COST_SPENT, FULL_DISK, OUTLASTED, Start, plan_of
from tests.campaign.replies import REPLY_FAULTS
from tests.campaign.rig import open_rig

_CALM = Start(is_calm=True)
_AMPLE = {"calls": 10**6, "nanos": 10**15}
_SIGNS_OF_A_FULL_DISK = ("No space left", "disk is full", "Free some space", "free space")


@dataclass
class Tally:
    runs: Counter = field(default_factory=Counter)  # by setting
    struck: Counter = field(default_factory=Counter)
    seen: Counter = field(default_factory=Counter)
    failures: dict = field(default_factory=dict)  # by seed

    def add(self, other):
        self.runs += other.runs
        self.struck += other.struck
        self.seen += other.seen
        self.failures |= other.failures


class Campaign:
    """Whatever the route, the clean run is the command's."""

    def __init__(self, rig, route=COMMAND):
        self._rig, self._route, self._clean_runs = rig, route, {}

    def clean_run(self, setting):
        if setting not in self._clean_runs:
            self._rig.begin(setting, COMMAND)
            seen = self._rig.start(_CALM, {}, {})
            assert seen.status == 0, f"The clean run of {setting} failed:\n{seen.output}"
            self._clean_runs[setting] = seen
        return self._clean_runs[setting]

    def play(self, plan):
        """What was seen after each start, and what is wrong. It ends at the first start with a problem."""
        clean, starts = self.clean_run(plan.setting), []
        whole = {"calls": len(clean.served), "nanos": sum(one.nanos for one in clean.served)}
        self._rig.begin(plan.setting, self._route)
        for start in (*plan.starts, _CALM):
            limits = {name: int(share * whole[name]) for name, share in start.budget.items()}
            starts.append(self._rig.start(start, _AMPLE if start.is_calm else limits, clean.events))
            if problems := checks.after_a_start(clean, starts):
                return starts, problems
        return starts, checks.after_the_last(clean, starts[-1], self._rig.audit())

    def run(self, seed):
        plan = plan_of(seed, self._route)
        starts, problems = self.play(plan)
        tally = Tally(Counter([plan.setting]))
        for seen in starts:
            tally.struck.update(_struck(seen))
            tally.seen.update(["starts", *(f"{row['status']} rows" for row in seen.stored_rows)])
            tally.seen["starts with an outage"] += bool(seen.outage)
        results = [row["result"] for row in starts[-1].rows if row["result"]]
        tally.seen["final rows that show a lost ballot or audit"] = sum(
            map(checks.shows_a_lost_call, results)
        )
        if problems:
            where = f"seed {seed} ({plan.setting}), start {len(starts)}, exit status {starts[-1].status}"
            blows = f"blows: {[seen.blows for seen in starts]}, outage: {starts[-1].outage}"
            tally.failures[seed] = "\n".join([where, blows, *problems, "The output:", starts[-1].output])
        return tally


def run_seeds(seeds, image, route):
    """One job. A failure is printed as it is found."""
    tally = Tally()
    with open_rig(image) as rig:
        campaign = Campaign(rig, route)
        for seed in seeds:
            tally.add(campaign.run(seed))
            if seed in tally.failures:
                print(f"FAILED: {tally.failures[seed]}", flush=True)
    return tally


def _struck(seen):
    """A full disk counts only if a write failed, and a budget only if it stopped the run."""
    yield from (one.fault for one in seen.served if one.fault in REPLY_FAULTS)
    if seen.outage:
        yield seen.outage.fault
    yield from (fault for fault in seen.blows if fault != FULL_DISK)
    stopped = seen.stopped
    if FULL_DISK in seen.blows and any(sign in f"{seen.output} {stopped}" for sign in _SIGNS_OF_A_FULL_DISK):
        yield FULL_DISK
    if stopped and stopped["code"] in checks.OUTAGE_CODES:
        yield OUTLASTED
    if stopped and stopped["code"] == "budget_exhausted":
        yield CALLS_SPENT if "--max-calls" in stopped["message"] else COST_SPENT
