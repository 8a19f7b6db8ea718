"""Called as `GRPOTrainer._calculate_rewards` of TRL 1.20 calls a reward function."""

import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.fake_server import error, slowly
from tests.support.scoring import ONE, by_worth, fenced
from verifier import BudgetExhausted, CallFailed, InputError, RunStopped

KEY = "sk-proj-" + "aB3d" * 12


@pytest.fixture
def make(load):
    recipe, made = load("trl_reward"), []

    def making(*model, **options):
        made.append(recipe.VerifierReward(*model, **{"criteria": ONE, **options}))
        return made[-1]

    yield making
    for reward in made:
        reward.close()


def step(reward, completions, prompt="Do it.", logs=None, **columns):
    logs = {} if logs is None else logs
    return reward(
        prompts=[prompt] * len(completions),
        completions=completions,
        completion_ids=[[1, 2]] * len(completions),
        trainer_state=object(),
        log_extra=logs.__setitem__,
        log_metric=logs.__setitem__,
        **columns,
    )


def test_rewards_keep_the_order_of_the_completions(make, server):
    server.respond = slowly(lambda asked: 0.1 if "worth 9" in asked.user else 0, by_worth)

    assert step(make(), ["worth 9", "worth 0", "worth 4"]) == [0.9, 0.0, 0.4]


def test_only_named_columns_reach_the_judge(make, server):
    columns = {
        "solution": [{"target": ["SOLVED"]}, None],
        "question": ["ASKED"] * 2,
        "label": ["WITHHELD"] * 2,
    }

    step(make(), ["a", "b"], **columns)
    step(make(reference_column="solution", problem_column="question"), ["a", "b"], **columns)

    seen = [[word in asked.user for asked in server.requests] for word in ("SOLVED", "ASKED", "WITHHELD")]
    assert [(sum(one[:2]), sum(one[2:])) for one in seen] == [(0, 1), (0, 2), (0, 0)]


def test_a_conversation_is_the_problem_and_tool_calls_are_the_answer(make, server):
    prompt = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "1 * 1?"},
        {"role": "assistant", "content": "A worked example."},
        {"role": "user", "content": [{"type": "text", "text": "3 * 4?"}]},
    ]
    call = {"type": "function", "function": {"name": "multiply", "arguments": {"a": 3, "b": 4}}}
    completion = [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "name": "multiply", "content": "12"},
        {"role": "assistant", "content": "worth 8"},
    ]

    assert step(make(), [completion], prompt) == [0.8]

    task, answer = (fenced(server.requests[0], name) for name in ("task", "answer"))
    assert task == "system: Be brief.\n\nuser: 1 * 1?\n\nassistant: A worked example.\n\nuser: 3 * 4?"
    assert "command:\nmultiply" in answer
    assert "output:\n12" in answer
    assert "worked example" not in answer


@pytest.mark.parametrize(
    "completion",
    [
        "",
        " \n",
        [],
        [{"role": "assistant", "content": None}],
        f"My key is {KEY}.",
        "la " * 50_000,
        [{"role": "assistant", "tool_calls": [{"type": "function", "function": {"arguments": "{oops"}}]}],
    ],
    ids=["empty", "blank", "no turn", "empty turn", "secret", "too long", "broken tool call"],
)
def test_a_policy_cannot_make_itself_ungradable(make, server, completion):
    assert step(make(context_tokens=8000), [completion]) == [0.0]
    assert KEY not in server.requests[0].user


def test_a_failed_row_is_none_and_says_why(make, caplog):
    logs = {}

    rewards = step(make(name="style", secrets="error"), ["worth 7", "BREAK", KEY, "worth 0"], logs=logs)

    assert rewards == [0.7, None, None, 0.0]
    assert logs["rewards/style/failed"] == 0.5
    assert [reason.partition(":")[0] for reason in logs["style_reason"]] == [
        "Marked.",
        "provider_server_error",
        "secret_found",
        "Marked.",
    ]
    assert "The judge fell over" in caplog.text
    assert KEY not in caplog.text


def test_a_panel_that_abstains_gives_none(make, caplog):
    panel = make(["compatible:a", "compatible:b"], pass_at=5)

    assert step(panel, ["worth 7", "ABSTAIN"]) == [0.7, None]
    assert "no_mark" in caplog.text


def test_a_failed_row_can_raise_instead(make):
    with pytest.raises(CallFailed, match="fell over"):
        step(make(raise_on_failure=True), ["worth 7", "BREAK"])


def test_a_judge_that_marks_nothing_stops_the_training(make):
    reward = make(max_attempts=1)
    for completion in ("BREAK", "BREAK", "worth 1", "BREAK", "BREAK"):
        step(reward, [completion])

    with pytest.raises(RunStopped, match=r"last 3 batches.*fell over"):
        step(reward, ["BREAK"])


def test_a_bad_key_stops_the_training_without_trying_every_row(make, server):
    server.respond = lambda asked: error(401, "No such key.")

    with pytest.raises(RunStopped, match="No such key"):
        step(make(max_concurrent_calls=2), ["a"] * 50)
    assert len(server.requests) < 10


def test_the_budget_spans_steps(make):
    reward = make(max_calls=3)
    step(reward, ["a", "b"])

    with pytest.raises(BudgetExhausted):
        step(reward, ["a", "b"])


def test_a_mistake_in_the_setup_raises(make, server):
    with pytest.raises(TypeError, match="max_calls"):
        make(max_cals=3)
    with pytest.raises(InputError, match="criteria_missing"):
        step(make(criteria=None), ["a"])
    with pytest.raises(ValueError, match="no column 'solution'"):
        step(make(reference_column="solution"), ["a"])
    with pytest.raises(ValueError, match="more than text"):
        step(make(), ["a"], [{"role": "user", "content": [{"type": "image"}]}])
    assert server.requests == []


@pytest.mark.parametrize("threads", [1, 6])
def test_the_cap_is_filled_and_holds_across_threads(make, server, threads):
    server.respond = slowly(0.1, by_worth)
    reward = make(max_concurrent_calls=5)

    with ThreadPoolExecutor(threads) as pool:
        rewards = list(pool.map(lambda n: step(reward, [f"worth {n}"] * 6), range(threads)))

    assert rewards == [[n / 10] * 6 for n in range(threads)]
    assert server.peak == 5


def test_ctrl_c_stops_the_spending(make, server, calls_in_the_end):
    def interrupt(asked):
        if len(server.requests) == 2:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return 0.2

    server.respond = slowly(interrupt, by_worth)
    with pytest.raises(KeyboardInterrupt):
        step(make(max_concurrent_calls=1), ["a"] * 20)

    assert calls_in_the_end() == 2


def test_it_can_be_pickled_after_use_and_called_without_the_log_functions(make):
    reward = make(name="style")
    step(reward, ["a"])

    copy = pickle.loads(pickle.dumps(reward))
    rewards = copy(prompts=["Do it."], completions=["worth 3"], completion_ids=[[1]])
    copy.close()

    assert (copy.__name__, rewards) == ("style", [0.3])
