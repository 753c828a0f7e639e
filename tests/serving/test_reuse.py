"""The guards of a cache, with no model: which other prompts may get a reply."""

# ruff: noqa: RUF001

import pytest

from gatecal.serving.reuse import Prompt, ReuseTerms, ignores_literals


def is_allowed(first, second, reply="Done."):
    return ReuseTerms.of(first, reply).allow(Prompt.of(second))


@pytest.mark.parametrize(
    ("template", "one", "other"),
    [
        ("Cancel order {}.", "880142", "880124"),
        ("Cancel order {}.", "880142", "please"),
        ("Is {} safe?", "2.5 mg", "25 mg"),
        ("Is {} safe?", ".5 mg", "5 mg"),
        ("Is {} safe?", "5 mg", "5 g"),
        ("Is {} safe?", "5mg", "5ml"),
        ("Send {} to him", "1,500", "1.500"),
        ("Send {} to him", "$20", "€20"),
        ("Send {} to him", "20%", "20"),
        ("Move 5 from {}", "11 to 22", "22 to 11"),
        ("Book {} seats", "two", "three"),
        ("Book {} seats", "twenty-one", "twenty"),
        ("Wait {}", "one day", "one week"),
        ("Wait {}", "an hour", "a month"),
        ("Who was the {} king?", "first", "second"),
        ("Who was Henry {}?", "VII", "VIII"),
        ("Is it open on {}?", "05/06/2026", "06/05/2026"),
        ("Is it open on {}?", "Monday", "friday"),
        ("Is it open on {}?", "3 May", "3 March"),
        ("Is it open in {}?", "may", "general"),
        ("Is it open {}?", "today", "tomorrow"),
        ("Is it open {}?", "next week", "this week"),
        ("Is it open {}?", "next week", "next month"),
        ("Is it open at {}?", "9 am", "9 pm"),
        ("Is it open at {}?", "9:30", "9:03"),
        ("What is {}?", "7 + 2", "7 - 2"),
        ("What is {}?", "7*2", "7/2"),
        ("What is {}?", "7 × 2", "7 ÷ 2"),
        ("What is {}?", "7 plus 2", "7 minus 2"),
        ("What is {}?", "-7", "7"),
        ("What is {}?", "7!", "7"),
        ("What is {}?", "10²", "102"),
        ("What is {}?", "(1 + 2) * 3", "1 + 2 * 3"),
        ("What is {}?", "(a + b) * c", "a + b * c"),
        ("What is {}?", "a - b", "a / b"),
        ("When is {}?", "x < y", "x > y"),
        ("When is {}?", "x < y", "y < x"),
        ("What does rm {} do?", "-r", "-f"),
        ("What does git reset {} do?", "--hard", "--soft"),
        ("When is {}?", "x != y", "x = y"),
        ("Show bikes {} 500", "over", "under"),
        ("Teach me {}", "C++", "C#"),
        ("Track {}", "ab-123", "cd-123"),
        ("Track {}", "aB3x", "Ab3x"),
        ("Apply the code {}", "QWXZ", "QWZX"),
        ("Convert {}", "USD to CHF", "CHF to USD"),
        ("What has vitamin {}?", "C", "D"),
        ("Write to {}", "jo@example.com", "jo@example.org"),
        ("Explain {}", "read_csv", "to_csv"),
        ("订单{}在哪里", "123", "132"),
        ("我要{}张票", "三", "五"),
        ("أين الطلب {}", "١٢٣", "١٣٢"),
    ],
)
def test_other_numbers_codes_dates_or_signs_share_no_reply(template, one, other):
    first, second = template.format(one), template.format(other)
    assert (is_allowed(first, second), is_allowed(second, first)) == (False, False)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("How do I reset my password?", "I've forgotten my password - I need a new one!"),
        ("Where is order #880142?", "where's my order number 880142"),
        ("Book two seats for Monday.", "I'd like 2 seats on monday, please"),
        ("Rent a ten-year lease a day early", "Rent a 10-year lease one day early"),
        ("What is 7*2?", "Work out 7 * 2."),
        ("Is 5mg safe?", "Is it safe to take 5 mg?"),
        ("May I change my PIN?", "Can I change my pin (the old one is lost)?"),
        ("HOW DO I GET A REFUND", "How do I get a refund?"),
        ("Terms & conditions for e-bikes", "A well-known bike's terms and conditions"),
        ("订单123在哪里", "我的订单123到了吗"),
    ],
)
def test_other_words_alone_do_not_stand_in_the_way(first, second):
    assert (is_allowed(first, second), is_allowed(second, first)) == (True, True)


@pytest.mark.parametrize(
    ("template", "name", "other", "reply"),
    [
        ("I am {}. Where is my parcel?", "Priya", "Maya", "Hello Priya, it has left."),
        ("i am {}, where is my parcel", "john", "tom", "John, it has left."),
        ("I am {}. Where is my parcel?", "Bill", "Mark", "Bill, it has left."),
        ("{} here. Where is my parcel?", "Will", "Mark", "It has left, Will."),
        ("I am {}. Where is my parcel?", "Jose", "Josef", "José's parcel has left."),
        ("I am {}. Where is my parcel?", "Ann", "Anna", '{"text": "Hello\\nAnn"}'),
        ("What is the dose of {}?", "ibuprofen", "paracetamol", "Ibuprofen is taken with food."),
        ("Меня зовут {}", "Анна", "Ольга", "Привет, Анна!"),
        ("मेरा नाम {} है", "राम", "रमा", "नमस्ते राम"),
        ("我叫{}请帮我", "王伟", "王芳", "王伟你好"),
        ("저는 {}입니다", "민수", "지우", "민수님 안녕하세요"),
    ],
)
def test_a_reply_that_repeats_a_rare_word_needs_that_word(template, name, other, reply):
    first = template.format(name)
    assert not is_allowed(first, template.format(other), reply)
    assert is_allowed(first, template.format(name.lower()) + " please", reply)
    assert is_allowed(first, template.format(other), "It has left.")


def test_a_reply_may_repeat_common_words():
    reply = "Hi! To reset your password, open the login page. Refunds and orders stay as they are."
    assert is_allowed("Hi, how do I reset the password for my login?", "I cannot get into my account", reply)


def test_an_answer_that_was_given_for_different_numbers_holds_for_any():
    one, again, other = (ReuseTerms.of(text, "track") for text in ("Where is 17?", "Find 17", "Where is 71?"))
    assert not ignores_literals([one.literals, again.literals])
    assert ignores_literals([one.literals, other.literals])
    assert one.allow(Prompt.of("Where is 99?"), any_literals=True)
    assert not ReuseTerms.of("Priya, 17", "Priya").allow(Prompt.of("Tom, 99"), any_literals=True)
