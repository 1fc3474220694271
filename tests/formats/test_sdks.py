"""Long tool loops through the clients that people use."""

import os

import pytest

from ctxfold.storage.records import Filter, list_requests
from tests.formats.client import TASK, TOOLS, both_formats, lookups, record_of, sent_text
from tests.support.proxies import KEY

os.environ |= {"OPENAI_AGENTS_DISABLE_TRACING": "1", "PYDANTIC_AI_NO_VERSION_CHECK": "1"}

STEPS = 30

streaming_or_not = pytest.mark.parametrize("stream", [False, True])


def look_up(number: int) -> str:
    return record_of(number)


@pytest.fixture
async def proxy(start, model, upstream):
    model.calls = lookups(STEPS)
    proxy = await start(budget=1500)
    yield proxy
    await proxy.services.writer.flush()
    rows = await proxy.services.database.read(list_requests, Filter(), 100)
    assert model.refusals == []
    assert [row["status"] for row in rows] == [200] * (STEPS + 1)
    assert sum(row["action"] == "folded" for row in rows) >= 3
    assert max(row["tokens_sent"] for row in rows) <= 1500 < rows[0]["tokens_in"] / 2
    assert len({row["session"] for row in rows}) == 1
    assert {
        (row["prompt_tokens"], row["cached_tokens"], row["cache_write_tokens"], row["completion_tokens"])
        for row in rows
    } == {(30, 20, 3, 5)}
    assert TASK in sent_text(upstream)
    assert record_of(STEPS - 1) in sent_text(upstream)
    record = await proxy.record()
    assert (record.sent, record.format.reply_text(record.reply)) == (upstream.last.body, "Done.")


def anthropic_client(proxy):
    from anthropic import AsyncAnthropic

    return AsyncAnthropic(base_url=proxy.address, api_key=KEY, max_retries=0)


@streaming_or_not
async def test_the_openai_sdk(proxy, stream):
    history = [{"role": "user", "content": TASK}]
    for number in range(STEPS + 1):
        request = {"model": "m", "input": history, "tools": TOOLS["responses"], "store": False}
        response = await proxy.sdk.responses.create(**request, stream=stream)
        if stream:
            response = [event async for event in response][-1].response
        history += response.output
        if number < STEPS:
            history.append({"type": "function_call_output", "call_id": history[-1].call_id, "output": look_up(number)})
    assert response.output_text == "Done."


@streaming_or_not
async def test_the_anthropic_sdk(proxy, stream):
    history = [{"role": "user", "content": TASK}]
    async with anthropic_client(proxy) as client:
        for number in range(STEPS + 1):
            request = {"model": "m", "max_tokens": 100, "messages": history, "tools": TOOLS["messages"]}
            if stream:
                async with client.messages.stream(**request) as events:
                    message = await events.get_final_message()
            else:
                message = await client.messages.create(**request)
            history.append({"role": "assistant", "content": message.content})
            if number < STEPS:
                result = {"type": "tool_result", "tool_use_id": message.content[-1].id, "content": look_up(number)}
                history.append({"role": "user", "content": [result]})
    assert message.content[-1].text == "Done."


@streaming_or_not
async def test_the_agents_sdk(proxy, stream):
    from agents import Agent, OpenAIResponsesModel, RunConfig, Runner, function_tool

    agent = Agent("auditor", tools=[function_tool(look_up)], model=OpenAIResponsesModel("m", proxy.sdk))
    options = {"max_turns": STEPS + 1, "run_config": RunConfig(tracing_disabled=True)}
    result = Runner.run_streamed(agent, TASK, **options) if stream else await Runner.run(agent, TASK, **options)
    if stream:
        assert [event async for event in result.stream_events()]
    assert result.final_output == "Done."


@both_formats
@streaming_or_not
async def test_pydantic_ai(proxy, format, stream):
    from pydantic_ai import Agent
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.anthropic import AnthropicProvider
    from pydantic_ai.providers.openai import OpenAIProvider

    async with anthropic_client(proxy) as client:
        if format == "messages":
            model = AnthropicModel("claude-sonnet-4-5", provider=AnthropicProvider(anthropic_client=client))
        else:
            model = OpenAIResponsesModel("gpt-5", provider=OpenAIProvider(openai_client=proxy.sdk))
        agent = Agent(model, tools=[look_up], instructions="You audit stock.", model_settings={"max_tokens": 100})
        if stream:
            async with agent.run_stream(TASK) as result:
                assert await result.get_output() == "Done."
        else:
            assert (await agent.run(TASK)).output == "Done."
