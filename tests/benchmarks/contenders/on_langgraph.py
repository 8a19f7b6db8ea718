"""A graph with a node for each member and a thread for each row, checkpointed in SQLite."""

import asyncio
import json
import operator
from typing import Annotated, TypedDict

from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph
from openai import DefaultAioHttpClient

from tests.benchmarks.workload import messages_of


class State(TypedDict):
    number: int
    reports: Annotated[list, operator.add]


def run(job):
    asyncio.run(_judge_all(job))


def _graph(job, http):
    model = ChatOpenAI(model="judge", base_url=job.url, api_key="none", http_async_client=http)
    slots = asyncio.Semaphore(job.cap)  # `max_concurrency` counts rows and nodes, not calls

    def member(body):
        settings = {"extra_body": {"response_format": body["response_format"]}}

        async def node(state):
            async with slots:
                reply = await model.ainvoke(messages_of(body, state["number"]), **settings)
            return {"reports": [json.loads(reply.content)]}

        return node

    *reviews, defense, ruling = job.bodies()
    graph, reviewers = StateGraph(State), [f"reviewer {number}" for number in range(len(reviews))]
    for name, body in zip([*reviewers, "defender", "adjudicator"], [*reviews, defense, ruling], strict=True):
        graph.add_node(name, member(body))
    for name in reviewers:
        graph.add_edge(START, name)
    return (
        graph.add_edge(reviewers, "defender").add_edge("defender", "adjudicator").add_edge("adjudicator", END)
    )


async def _judge_all(job):
    open_rows = asyncio.Semaphore(job.cap)
    durability = "sync" if job.resumes else "async"  # the safer costs more, so only where it is killed

    async def row(number):
        thread = {"configurable": {"thread_id": str(number)}}
        async with open_rows:
            begun = job.resumes and (await graph.aget_state(thread)).values
            await graph.ainvoke(None if begun else {"number": number}, thread, durability=durability)

    async with (
        DefaultAioHttpClient() as http,
        AsyncSqliteSaver.from_conn_string(f"{job.out}/checkpoints.sqlite") as saver,
    ):
        graph = _graph(job, http).compile(checkpointer=saver)
        await asyncio.gather(*map(row, range(job.rows)))
