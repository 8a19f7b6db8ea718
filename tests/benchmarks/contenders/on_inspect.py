"""A solver that holds the committee, with a sample for each row, in an eval set so that it resumes."""

import json
import os

from inspect_ai import Task, eval_set
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageSystem, ChatMessageUser, GenerateConfig, get_model
from inspect_ai.solver import solver
from inspect_ai.util import collect

from tests.benchmarks.workload import messages_of


@solver
def committee(bodies, is_cached):
    *reviews, defense, ruling = bodies

    async def call(body, number):
        system, user = (message["content"] for message in messages_of(body, number))
        messages = [ChatMessageSystem(content=system), ChatMessageUser(content=user)]
        config = GenerateConfig(extra_body={"response_format": body["response_format"]})
        return json.loads((await get_model().generate(messages, config=config, cache=is_cached)).completion)

    async def solve(state, generate):
        number = int(state.input_text)
        await collect(*(call(body, number) for body in reviews))
        await call(defense, number)
        state.output.completion = json.dumps(await call(ruling, number))
        return state

    return solve


def run(job):
    os.environ.update(JUDGE_API_KEY="none", INSPECT_CACHE_DIR=f"{job.out}/cache", XDG_DATA_HOME=job.out)
    samples = [Sample(input=str(number), id=number + 1) for number in range(job.rows)]
    # Its cache costs time and saves answers, so it is on only where it is killed.
    task = Task(dataset=samples, solver=committee(job.bodies(), is_cached=job.resumes), name="committee")
    succeeded, _ = eval_set(
        task,
        log_dir=f"{job.out}/logs",
        model="openai-api/judge/judge",
        model_base_url=job.url,
        max_connections=job.cap,
        display="none",
        log_realtime=False,
        retry_attempts=1,
    )
    assert succeeded
