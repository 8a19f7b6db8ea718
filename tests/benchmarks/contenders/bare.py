"""The same requests in the same graph. Replies are parsed, and nothing is checked or kept."""

import asyncio
import json

import aiohttp

from tests.benchmarks.workload import messages_of


def run(job):
    asyncio.run(_on_aiohttp(job))


async def _on_aiohttp(job):
    async def post(url, body):
        async with http.post(url, json=body) as reply:
            return await reply.json()

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        await judge_all(job, post)


async def judge_all(job, post):
    *reviews, defense, ruling = job.bodies()
    slots, url = asyncio.Semaphore(job.cap), f"{job.url}/chat/completions"

    async def call(body, number):
        async with slots:
            reply = await post(url, {**body, "messages": messages_of(body, number)})
            return json.loads(reply["choices"][0]["message"]["content"])

    async def row(number):
        await asyncio.gather(*(call(body, number) for body in reviews))
        await call(defense, number)
        await call(ruling, number)

    await asyncio.gather(*map(row, range(job.rows)))
