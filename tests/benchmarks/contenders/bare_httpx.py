"""The bare loop through httpx, on the aiohttp transport."""

import asyncio

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport

from tests.benchmarks.contenders.bare import judge_all


def run(job):
    asyncio.run(_on_httpx(job))


async def _on_httpx(job):
    async def post(url, body):
        return (await http.post(url, json=body)).json()

    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
    transport = AiohttpTransport(client=session, verify=False)  # loading certificates is no cost of a call
    async with httpx.AsyncClient(transport=transport, trust_env=False) as http:
        await judge_all(job, post)
