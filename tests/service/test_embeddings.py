import pytest
from aiohttp import web

from tests.support.talk import assistant, small_talk, user
from tests.support.upstream import hangs, serving_upstream

# Only the endpoint knows that the question is about this passage: they share no word, and not even a language.
PASSAGE = "Schlüssel liegt unterm Blumentopf."
TALK = [
    *small_talk(20),
    user("Und weiter?"),
    assistant("Mehr dazu gleich. " * 50 + "\n" + PASSAGE),
    *small_talk(40, seed=1),
]
QUESTION = user("Remind me how to get into the garden house, you said it earlier.")


async def knows_german(request):
    texts = (await request.json())["input"]
    vectors = [[1.0, 0.0] if text in (PASSAGE, QUESTION["content"]) else [0.0, 1.0] for text in texts]
    return web.json_response({"data": [{"index": at, "embedding": v} for at, v in enumerate(vectors)][::-1]})


def answers_each(vector):
    async def handler(request):
        texts = (await request.json())["input"]
        return web.json_response({"data": [{"index": at, "embedding": vector(at)} for at in range(len(texts))]})

    return handler


@pytest.fixture
async def endpoint():
    async with serving_upstream() as server:
        yield server


async def test_the_endpoint_decides_what_is_recalled_and_its_answer_is_logged(serve, upstream, endpoint):
    endpoint.routes["/v1/embeddings"] = knows_german
    proxy = await serve(budget=1500, embeddings={"url": endpoint.url, "model": "e", "timeout_seconds": 60})
    await proxy.chat([*TALK, QUESTION])
    record = await proxy.record()
    assert PASSAGE in [line.text for line in record.state.notes[-1].lines]
    assert PASSAGE in upstream.last.text and record.extras.similarities[0][1] == 1

    await (await serve(budget=1500)).chat([*TALK, QUESTION], key="sk-without-the-endpoint")
    assert PASSAGE not in upstream.last.text


BROKEN = {
    "missing": None,
    "no data": {"error": "none"},
    "too few": {"data": [{"index": 0, "embedding": [1.0]}]},
    "ragged": answers_each(lambda at: [1.0] * (at + 1)),
    "empty": answers_each(lambda _: []),
    "not a number": answers_each(lambda _: [float("nan")]),
    "hanging": hangs,
}


@pytest.mark.parametrize("fault", BROKEN)
async def test_a_broken_endpoint_leaves_recall_to_the_bundled_embeddings(serve, upstream, endpoint, fault):
    endpoint.routes["/v1/embeddings"] = BROKEN[fault]
    timeout = 0.1 if fault == "hanging" else 60
    proxy = await serve(budget=1500, embeddings={"url": endpoint.url, "model": "e", "timeout_seconds": timeout})
    await proxy.chat([*TALK, QUESTION])
    assert (await proxy.record()).extras.similarities is None
    await (await serve(budget=1500)).chat([*TALK, QUESTION], key="sk-without-the-endpoint")
    assert upstream.last.body == upstream.chats[0].body and "<ctxfold-note>" in upstream.last.text
