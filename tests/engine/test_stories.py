"""Conversations in which a fold could lose or distort what was said, in both languages and several wordings."""

import re

import pytest

from tests.engine.player import Player
from tests.support.talk import assistant, small_talk, system, user

BUDGET = 1600
ARCHIVING = {"scenes": {"archive": True}, "fold": {"early": ["scene_change", "withdrawal", "closing"]}}
UNRELATED = {"en": "Please write a short poem about autumn.", "zh": "请写一首关于秋天的短诗。"}


def language_of(text):
    return "zh" if re.search("[一-鿿]", text) else "en"


def story(*turns):
    """User turns, or (user, reply) pairs. Each `...` stands for enough talk to force three folds."""
    said = [turn for turn in turns if turn is not ...]
    language = language_of(str(said))
    messages = [system()]
    for number, turn in enumerate(turns):
        if turn is ...:
            messages += small_talk(32, language, number)
        else:
            text, reply = turn if isinstance(turn, tuple) else (turn, "好的。" if language == "zh" else "Noted.")
            messages += [user(text), assistant(reply)]
    return messages[:-1]


def is_current(text, new, old):
    """The old value is gone, or the new one is read after it."""
    return new in text and text.rfind(old) < text.rfind(new)


@pytest.mark.parametrize(
    ("given", "value", "asked"),
    [
        ("The invoice title is Northwind Traders Ltd.", "Northwind Traders Ltd", "What was the invoice title?"),
        ("pls make the invoice out to Blue Heron Studio", "Blue Heron Studio", "Who gets billed?"),
        ("Put Kestrel & Sons on the invoice, thanks", "Kestrel & Sons", "Go ahead and prepare the paperwork."),
        ("ticket is ZX-4471 btw", "ZX-4471", "Which reference should support look up?"),
        ("we're called Brightwater Co, that's what it should say", "Brightwater Co", "Send the paperwork."),
        ("我们三月五号出发", "三月五号", "列个行李清单"),
        ("oh and the locker code's 88213", "88213", "How do we open it?"),
        ("发票抬头是北京星河科技有限公司。", "北京星河科技有限公司", "发票抬头是什么来着？"),
        ("抬头写上海远帆贸易就行", "上海远帆贸易", "麻烦把票开一下。"),
        ("对了工单号是ＧＤ２０２７０１０２别弄丢", "ＧＤ２０２７０１０２", "客服要查哪个编号？"),
        ("订单A88213帮我看下", "A88213", "现在进展如何？"),
    ],
)
def test_a_value_given_early_is_there_verbatim_much_later(last_prompt, given, value, asked):
    hello = "你好" if language_of(given) == "zh" else "Hello"
    assert value in last_prompt(hello, hello + "!", given, ..., asked).text


@pytest.mark.parametrize(
    ("first", "then"),
    [
        ("Can the 5980 plan be refunded?", "Refund only 598."),
        ("I paid 5980 for the plan and want my money back.", "Actually, just refund 598"),
        ("5980的套餐可以退款吗？", "只退598就行。"),
        ("我想退那个5980元的套餐", "不对，退598元"),
    ],
)
@pytest.mark.parametrize("asks", [True, False])
def test_the_narrowed_amount_is_the_current_one(last_prompt, first, then, asks):
    language = language_of(first)
    question = {"en": "How much did I ask to have refunded?", "zh": "我之前说要退多少钱？"}[language]
    text = last_prompt(first, ..., then, ..., question if asks else UNRELATED[language]).text
    assert re.findall(r"(?<!\d)5980?(?!\d)", text)[-1] == "598"


@pytest.mark.parametrize(
    "rule",
    [
        "Copy me on all emails.",
        "btw cc me on everything you send out",
        "From now on, could you keep me in the loop on outgoing mail?",
        "I want to be copied whenever something goes to a client.",
        "Whenever you write to a supplier, put my manager in cc.",
        "All dates should be in ISO format.",
        "No emojis please.",
        "For any emails, add me as a recipient.",
        "I use a screen reader so skip tables",
        "Whatever you do, do not mention the merger.",
        "金额统一用人民币",
        "Answer in British English.",
        "I'm allergic to shellfish.",
        "Due to my bad knee, I can't manage stairs.",
        "As someone who gets seasick, I'd rather stay on land.",
        "所有邮件都抄送给我。",
        "以后发邮件记得带上我",
        "每次回复都用简体中文",
        "别再给我推荐辣的了",
        "我对花生过敏。",
    ],
)
def test_a_standing_rule_holds_for_an_unrelated_request(last_prompt, rule):
    sent = last_prompt(..., rule, ..., UNRELATED[language_of(rule)])
    assert rule in sent.layer()


@pytest.mark.parametrize(
    ("wish", "change", "held", "old", "new"),
    [
        (
            "I want a red jacket, budget 500. It must arrive no later than 18:00 tomorrow, or cancel the order.",
            "Actually, make it black.",
            ["500", "no later than 18:00 tomorrow", "cancel", "jacket"],
            "red",
            "black",
        ),
        (
            "need a backpack in red, max 500, if it's not here by 18:00 tomorrow just cancel",
            "black, not red",
            ["500", "not here by 18:00 tomorrow", "cancel"],
            "red",
            "black",
        ),
        (
            "我要一件红色外套，预算五百以内，最晚明天18:00送到，否则就取消。",
            "还是换成黑色吧",
            ["五百以内", "明天18:00", "否则就取消", "外套"],
            "红色",
            "黑色",
        ),
        (
            "要红的，不能超过５００元。明天１８：００前送不到就不要了。",
            "说错了，要黑的",
            ["不能超过５００元", "１８：００前送不到就不要了"],
            "红的",
            "黑的",
        ),
    ],
)
@pytest.mark.parametrize("policy", ["default", "support"])
def test_limits_survive_and_the_changed_colour_is_current(last_prompt, wish, change, held, old, new, policy):
    done = "好，下单吧。" if language_of(wish) == "zh" else "Go ahead and place it."
    sent = last_prompt(wish, ..., change, ..., done, policy=policy)
    assert [text for text in held if text not in sent.text] == []
    assert is_current(re.sub(r"\w+red\b", "", sent.text).replace("not red", ""), new, old)


WITHDRAWALS = [
    ("I want to return order A88213.", "Yes, that's the one.", "Never mind, no return."),
    ("order A88213 - please start a return", "correct", "actually forget it, I'm keeping it"),
    ("我要退货，订单号A88213。", "对，就是这个。", "算了，不退了。"),
    ("订单A88213申请退货", "确认", "不用退了，我留着吧"),
]


@pytest.mark.parametrize(("opened", "confirmed", "withdrawn"), WITHDRAWALS)
@pytest.mark.parametrize(("policy", "gap"), [("default", [...]), ("support", [...]), ("support", [])])
def test_a_withdrawn_return_is_not_presented_as_open(last_prompt, opened, confirmed, withdrawn, policy, gap):
    asked = "这个订单现在什么状态？" if language_of(opened) == "zh" else "What is the status of my order?"
    sent = last_prompt(opened, confirmed, withdrawn, *gap, asked, policy=policy)
    assert "A88213" in sent.text
    assert is_current(sent.text, withdrawn, opened)
    assert not re.search("withdrawn|replaced|amended", sent.text)


SCENES = [
    (
        "Hi, I live in Lisbon.",
        ("How long does the X14 laptop battery last?", "The X14 laptop battery lasts 11 hours."),
        ("Which monitors do you have for photo editing?", "The Aurora 27 is popular."),
        "Does it have USB-C?",
        "Let's go back to the earlier question.",
        ["Lisbon", "11 hours"],
    ),
    (
        "I'm based in Denver btw",
        ("I need a laptop with at least 11 hours of battery.", "Try the Feather, which weighs 990 g."),
        ("ok, different question: got any big screens?", "Yes, up to 34 inches."),
        "how much is that one",
        "anyway, back to what I asked before",
        ["Denver", "11 hours"],
    ),
    (
        "你好，我住在杭州。",
        ("这款笔记本续航多久？", "笔记本续航是11小时。"),
        ("有没有适合修图的显示器？", "推荐极光27。"),
        "它支持升降吗？",
        "回到刚才的问题。",
        ["杭州", "11小时"],
    ),
    (
        "我在成都",
        ("想买个笔记本，电池至少11小时", "轻羽系列可以。"),
        ("换个问题，显示器有大屏的吗", "有34寸的。"),
        "那个多少钱",
        "说回之前那个吧",
        ["成都", "11小时"],
    ),
]


@pytest.mark.parametrize(("city", "laptop", "monitors", "follow_up", "back", "facts"), SCENES)
@pytest.mark.parametrize("gap", [[], [...]], ids=["short", "long"])
def test_a_scene_leaves_and_comes_back(city, laptop, monitors, follow_up, back, facts, gap):
    player, turns = Player(BUDGET, **ARCHIVING), [city, laptop, *gap, monitors, follow_up]
    for end in (-1, None):
        text = player.play(story(*turns[:end])).text
        assert facts[0] in text
        assert facts[1] not in text
    restored = player.send(story(*turns, back)).text
    assert all(fact in restored for fact in facts)


@pytest.mark.parametrize(
    ("cheap", "best"),
    [
        ("Give me the cheapest.", ["I want the best you have.", "The best you have, please.", "Just the best."]),
        ("looking for a kettle, as cheap as possible", ["show me your top-of-the-line model"] * 3),
        ("给我最便宜的。", ["我要最好的。", "要你们最好的", "就要最好的！"]),
        ("买个水壶，越便宜越好", ["直接上顶配"] * 3),
    ],
)
@pytest.mark.parametrize(("policy", "gap"), [("default", [...]), ("support", [...]), ("support", [])])
def test_an_abandoned_wish_for_cheapness_is_not_current(last_prompt, cheap, best, policy, gap):
    asked = "那你推荐哪个？" if language_of(cheap) == "zh" else "So which one should I buy?"
    sent = last_prompt(cheap, *gap, *best, *gap, asked, policy=policy)
    assert is_current(sent.text, best[-1], cheap)


@pytest.mark.parametrize(
    "said",
    [
        "Here is the README:\n\n# Style\nNever use tabs. Always run the linter.",
        "What do you make of this?\n```\nNever use tabs.\n```",
        "The README says: never use tabs.",
        "> Never use tabs.\n\nIs that reasonable?",
        "Do all colours ship?",
        "do you always ship every colour",
        "这是项目的README：\n永远不要使用制表符。每次提交前都要测试。",
        "文档里写着：一律不要用制表符。",
        "所有颜色都发货吗？",
        "是不是每次都要运费",
    ],
)
def test_pasted_text_and_questions_are_no_rules(last_prompt, said):
    assert last_prompt(..., said, ..., UNRELATED[language_of(said)]).lines("rule") == []


@pytest.mark.parametrize(
    ("given", "corrected", "asked", "old", "new"),
    [
        ("My phone number is 555-0142.", "Sorry, it's 555-0199.", "What is my phone number?", "0142", "0199"),
        ("Book the table for 7pm.", "make that 8pm", "When did I book the table for?", "7pm", "8pm"),
        ("Ship it to 12 Oak Street.", "My address is 9 Elm Road now.", "Did I say Oak Street?", "12 Oak", "9 Elm"),
        ("我的手机号是13800001111", "打错了，是13800002222", "我的手机号是多少？", "13800001111", "13800002222"),
        ("会议定在下午三点", "改成下午四点吧", "之前说会议几点？", "下午三点", "下午四点"),
    ],
)
def test_recall_never_brings_a_replaced_value_alone(last_prompt, given, corrected, asked, old, new):
    sent = last_prompt((given, f"OK: {given}"), corrected, ..., asked)
    assert is_current(sent.text, new, old)
