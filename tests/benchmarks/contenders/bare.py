"""The same requests in the same graph. Replies are parsed, and nothing is checked or kept."""

import asyncio
import json

import aiohttp

from tests.benchmarks.workload import messages_of


def run(job):
    asyncio.run(_judge_all(job))


async def _judge_all(job):
    *reviews, defense, ruling = job.bodies()
    slots, url = asyncio.Semaphore(job.cap), f"{job.url}/chat/completions"

    async def call(body, number):
        async with slots, http.post(url, json={**body, "messages": messages_of(body, number)}) as reply:
            return json.loads((await reply.json())["choices"][0]["message"]["content"])

    async def row(number):
        await asyncio.gather(*(call(body, number) for body in reviews))
        await call(defense, number)
        await call(ruling, number)

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        await asyncio.gather(*map(row, range(job.rows)))
