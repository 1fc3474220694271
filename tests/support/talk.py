"""Building conversations."""

import json
import random

_WORDS = {
    "en": "garden river music history painting weather cooking travel mountain library festival ocean poetry bridge "
    "forest market theatre village harvest island museum sunrise pottery language valley orchestra lantern meadow",
    "zh": "花园 河流 音乐 历史 绘画 天气 烹饪 旅行 高山 图书 节日 海洋 "
    "诗歌 桥梁 森林 市场 戏剧 村庄 丰收 岛屿 展览 日出 陶艺 语言",
}


def system(text="You are a helpful assistant."):
    return {"role": "system", "content": text}


def user(text):
    return {"role": "user", "content": text}


def assistant(text="OK."):
    return {"role": "assistant", "content": text}


def tool_step(name, arguments, result, call_id="call_1", **extra):
    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call], **extra},
        {"role": "tool", "tool_call_id": call_id, "content": result},
    ]


def small_talk(exchanges, language="en", seed=0):
    """Exchanges of about 130 tokens that state no fact."""
    rng, words, messages = random.Random(seed), _WORDS[language].split(), []
    for _ in range(exchanges):
        one, two = rng.sample(words, 2)
        if language == "en":
            answer = " ".join("The {} shaped the {} near the {}.".format(*rng.sample(words, 3)) for _ in range(13))
            messages += [user(f"How does {one} relate to {two}?"), assistant(answer)]
        else:
            answer = "".join("{}影响了{}和{}。".format(*rng.sample(words, 3)) for _ in range(7))
            messages += [user(f"{one}和{two}有什么关系？"), assistant(answer)]
    return messages


def requests_of(messages):
    """What a client sends on each turn of a finished conversation."""
    for end, message in enumerate(messages, 1):
        is_last_result = message["role"] == "tool" and (end == len(messages) or messages[end]["role"] != "tool")
        if message["role"] == "user" or is_last_result:
            yield messages[:end]
