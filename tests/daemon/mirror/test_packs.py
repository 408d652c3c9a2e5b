"""Packing a backlog keeps every post, in order, in messages that Discord takes."""

from hypothesis import given
from hypothesis import strategies as st

from bridge.daemon.mirror.markdown import MESSAGE_LIMIT, length
from bridge.daemon.mirror.posts import Button, Post, count_fitting, is_plain, join_posts, list_ending_hashes
from bridge.daemon.wording import hash_message

texts = st.builds(
    lambda word, times: (word * times).strip(),
    st.sampled_from(["word ", "🎉", "snake_case ", "`class_` "]),
    st.integers(1, 150),
)
extras = st.sampled_from(
    [{}] * 8 + [{"pings": True}, {"file": "x"}, {"reply_to": 1}, {"buttons": (Button("stop", ""),)}]
)
backlogs = st.lists(st.builds(lambda text, more: Post(text, **more), texts, extras), min_size=1, max_size=30)


@given(backlogs)
def test_messages_hold_every_post_in_order_and_could_take_no_more(posts):
    while posts:
        count = count_fitting(posts)
        message = join_posts(posts[:count])
        assert length(message.text) <= MESSAGE_LIMIT
        assert hash_message(message.text) == hash_message("".join(post.text for post in posts[:count]))
        assert hash_message(posts[count - 1].text) in list_ending_hashes(message.text)
        assert message == posts[0] if count == 1 else all(map(is_plain, [message, *posts[:count]]))
        if count < len(posts) and all(map(is_plain, posts[: count + 1])):
            assert join_posts(posts[: count + 1]).file
        posts = posts[count:]
