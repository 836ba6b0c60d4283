"""openai-agents, warm and in process. It times itself, so the pipe to it costs it nothing.

A line in is `MODEL TURNS AT_ONCE`. A line out is JSON: the seconds taken, and the answers.
"""

import asyncio
import json
import sys
import time
from functools import cache

from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI

client = AsyncOpenAI()


async def turn(agent, question):
    run = Runner.run_streamed(agent, question, max_turns=100)
    pieces = [
        event.data.delta
        async for event in run.stream_events()
        if event.type == "raw_response_event" and event.data.type == "response.output_text.delta"
    ]
    return "".join(pieces)


@function_tool
async def bash(command: str) -> str:
    """Run a shell command."""
    pipes = asyncio.subprocess
    process = await asyncio.create_subprocess_exec(
        "bash", "-c", command, stdin=pipes.DEVNULL, stdout=pipes.PIPE, stderr=pipes.STDOUT
    )
    output, _ = await process.communicate()
    return output.decode()


@function_tool
async def ask_agent(agent: str, prompt: str) -> str:
    """Ask another agent a question."""
    return await turn(agent_for("say"), prompt)


@cache
def agent_for(model):
    tools = {"bash": [bash], "ask": [ask_agent]}.get(model.partition("-")[0], [])
    return Agent(name=model, model=OpenAIChatCompletionsModel(model, client), tools=tools)


async def turns(agent, count):
    return [await turn(agent, "ping") for _ in range(count)]


async def serve():
    for line in sys.stdin:
        model, count, at_once = line.split()
        agent, share = agent_for(model), int(count) // int(at_once)
        began = time.perf_counter()
        shares = await asyncio.gather(*(turns(agent, share) for _ in range(int(at_once))))
        seconds = time.perf_counter() - began
        print(json.dumps([seconds, [answer for share in shares for answer in share]]), flush=True)


set_tracing_disabled(True)
asyncio.run(serve())
