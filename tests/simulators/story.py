"""An invented week of Cursor history, for tests and screenshots."""

import time
import uuid
from collections.abc import Callable
from pathlib import Path

from bridge.demo.cursor import ScriptedChat, ScriptedCursor

SHOP, API, INFRA = "/home/dev/shop", "/home/dev/billing-api", "/home/dev/infra"
HOUR = 3600

CHECKOUT = '''\
def place_order(cart: Cart, card: Card) -> Order:
    """Charge the card, and record the order."""
    charge = payments.charge(card, cart.total)
    order = Order.create(cart, charge_id=charge.id)
    cart.clear()
    return order
'''
CHECKOUT_FIXED = '''\
def place_order(cart: Cart, card: Card) -> Order:
    """Charge the card, and record the order. Safe to call twice."""
    key = f"cart-{cart.id}-v{cart.version}"
    charge = payments.charge(card, cart.total, idempotency_key=key)
    order, _ = Order.get_or_create(cart, charge_id=charge.id)
    cart.clear()
    return order
'''
CHECKOUT_TEST = """\
def test_a_retried_checkout_charges_once(cart, card, gateway):
    gateway.time_out_after_charging(times=1)
    with pytest.raises(GatewayTimeout):
        place_order(cart, card)

    place_order(cart, card)

    assert len(gateway.charges) == 1
"""
CHECKOUT_FAILURE = """\
F
>       assert len(gateway.charges) == 1
E       assert 2 == 1
1 failed in 0.41s
"""
CHECKOUT_ANSWER = """\
Fixed. When the gateway timed out **after** taking the money, the browser retried and we charged again. \
Each charge now carries an idempotency key made from the cart and its version.

| Case | Before | Now |
|---|---|---|
| Timeout, then retry | 2 charges | 1 charge |
| Double click on Pay | 2 orders | 1 order |
| Cart edited, then paid | 1 charge | 1 charge, new key |

All 48 checkout tests pass, including a new one for the retry."""
REFUND_ANSWER = """\
This finds carts that were charged more than once:

```sql
SELECT cart_id, count(*) AS charges, sum(amount) - min(amount) AS to_refund
FROM charges
WHERE status = 'captured'
GROUP BY cart_id
HAVING count(*) > 1;
```

I have not run it against production."""
INVOICES = """\
def list_invoices(account_id: int) -> list[Invoice]:
    query = select(Invoice).where(Invoice.account_id == account_id)
    return session.scalars(query).all()
"""
INVOICES_FIXED = """\
def list_invoices(account_id: int) -> list[Invoice]:
    query = (
        select(Invoice)
        .where(Invoice.account_id == account_id)
        .options(selectinload(Invoice.lines))
    )
    return session.scalars(query).all()
"""
THEME = ":root {\n  --page: #ffffff;\n  --ink: #1b1f24;\n}\n"
DARK_THEME = "\n@media (prefers-color-scheme: dark) {\n  :root {\n    --page: #14171c;\n    --ink: #e6e9ee;\n  }\n}\n"
DOCKERFILE = 'FROM node:22\nWORKDIR /app\nCOPY . .\nRUN npm ci && npm run build\nCMD ["node", "dist/server.js"]\n'
DOCKERFILE_SLIM = """\
FROM node:22 AS build
WORKDIR /app
COPY . .
RUN npm ci && npm run build && npm prune --omit=dev

FROM node:22-slim
WORKDIR /app
COPY --from=build /app/dist dist
COPY --from=build /app/node_modules node_modules
CMD ["node", "dist/server.js"]
"""


def write_history(user_dir: Path) -> None:
    """Eight chats in three projects, and one subagent, the newest from an hour ago."""
    chats: list[tuple[float, str, str, str, Callable[[ScriptedChat], None]]] = [
        (150, INFRA, "Shrink the Docker image", "default", _docker_image),
        (122, API, "Why is VAT a cent off?", "gpt-5", _rounding),
        (99, SHOP, "Add a dark theme", "composer-1", _dark_theme),
        (74, INFRA, "Plan the Postgres 17 upgrade", "claude-4.5-sonnet", _upgrade_plan),
        (51, API, "Audit webhook signatures", "claude-4.5-sonnet", _webhook_audit),
        (27, SHOP, "Flaky search test", "default", _flaky_test),
        (5, API, "Speed up the invoice list", "gpt-5", _slow_invoices),
        (1, SHOP, "Fix the double charge at checkout", "claude-4.5-sonnet", _double_charge),
    ]
    with ScriptedCursor(user_dir) as cursor:
        for hours_ago, workspace, name, model, play in chats:
            with cursor.back_at(time.time() - hours_ago * HOUR, step=7), cursor.batch():
                play(cursor.new_chat(workspace, name, str(uuid.uuid5(uuid.NAMESPACE_URL, name)), model=model))


def _double_charge(chat: ScriptedChat) -> None:
    chat.prompt(
        "A few customers were charged twice yesterday. Find out why, and fix it with a test.",
        files=["shop/checkout.py"],
        rules=["testing.mdc"],
    )
    chat.think(
        "Two charges for one cart suggests a retry. If the gateway times out after capturing, "
        "the second attempt looks like a new payment. I should reproduce that before changing anything.",
        seconds=4.2,
    )
    chat.read_file("shop/checkout.py", CHECKOUT)
    chat.say("`place_order` sends no idempotency key, so a retry is a second charge. I'll prove it with a test first.")
    chat.edit_file("tests/test_retry.py", "", CHECKOUT_TEST)
    chat.shell("pytest tests/test_retry.py -q", CHECKOUT_FAILURE, exit_code=1)
    chat.edit_file("shop/checkout.py", CHECKOUT, CHECKOUT_FIXED)
    chat.shell("pytest tests -q -k checkout", "48 passed in 3.12s\n")
    chat.say(CHECKOUT_ANSWER)
    chat.finish()
    chat.turn("Good. How do we find the people who need a refund?", REFUND_ANSWER)


def _slow_invoices(chat: ScriptedChat) -> None:
    chat.prompt("GET /invoices takes two seconds for big accounts. Can you see why?", files=["billing/invoices.py"])
    chat.think("The time grows with the account, so it is either a missing index or one query per invoice.", 2.6)
    chat.tool(
        "mcp-postgres-query",
        {"sql": "SELECT calls, query FROM pg_stat_statements ORDER BY calls DESC LIMIT 1"},
        {"result": "412906 | SELECT * FROM invoice_lines WHERE invoice_id = $1"},
    )
    chat.say("Each invoice loads its lines with a query of its own. I'll load them together.")
    chat.edit_file("billing/invoices.py", INVOICES, INVOICES_FIXED)
    chat.shell("python bench/invoices.py --invoices 400", "queries: 2\nmedian: 84 ms\n")
    chat.say("An account with 400 invoices now needs **2 queries instead of 401**, and answers in 84 ms.")
    chat.finish()


def _flaky_test(chat: ScriptedChat) -> None:
    chat.prompt("test_search_ranking fails about one run in ten on CI. Track it down.")
    chat.shell("pytest tests/test_search.py -q --count 30", "3 failed, 27 passed in 9.80s\n", exit_code=1)
    chat.fail("The connection to the model was lost. Please try again.")
    chat.prompt("Carry on.")
    chat.tool("read_file_v2", {"targetFile": f"{SHOP}/shop/ranking.py"}, error="File not found")
    chat.tool("ripgrep_raw_search", {"pattern": "def rank", "path": SHOP}, additional={"totalMatches": 1})
    rank = "def rank(hits: set[Hit]) -> list[Hit]:\n    return sorted(hits, key=lambda hit: {})\n"
    chat.edit_file("shop/search.py", rank.format("-hit.score"), rank.format("(-hit.score, hit.sku)"))
    chat.shell("pytest tests/test_search.py -q --count 200", "200 passed in 61.4s\n")
    chat.say("Products with equal scores came out in set order, which varies between runs. Ties now break by SKU.")
    chat.finish()


def _webhook_audit(chat: ScriptedChat) -> None:
    chat.prompt("Check that every webhook handler verifies its signature.", rules=["security.mdc"])
    survey = chat.subagent("Survey the webhook handlers", "List each webhook handler, and how it checks signatures.")
    survey.tool("glob_file_search", {"targetDirectory": API, "globPattern": "billing/webhooks/*.py"}, {})
    survey.say("There are three. `payments` and `tax` use `hmac.compare_digest`; `bank` compares with `==`.")
    survey.finish()
    verify = "def verify(body: bytes, signature: str) -> bool:\n    return {}\n"
    before, after = verify.format("sign(body) == signature"), verify.format("compare_digest(sign(body), signature)")
    chat.edit_file("billing/webhooks/bank.py", before, "from hmac import compare_digest\n\n\n" + after)
    chat.say("All three handlers verify. The bank's used `==`, which leaks timing; it now compares in constant time.")
    chat.finish()


def _upgrade_plan(chat: ScriptedChat) -> None:
    chat.prompt("Plan our move from Postgres 14 to 17. Don't change anything yet.", files=["terraform/database.tf"])
    chat.ask_question("How much downtime is acceptable?", ["Under a minute", "Up to an hour, at night"])
    chat.answer("Under a minute")
    steps = [
        "Start a Postgres 17 instance with the same schema",
        "Replicate to it logically, and compare row counts",
        "Pause the pooler, copy the sequences, and switch over",
        "Keep the old instance for a week",
    ]
    chat.plan("\n".join(f"{n}. {step}" for n, step in enumerate(steps, 1)), name="Postgres 17 by replication")
    chat.say("Logical replication keeps the pause to seconds. Sequences are not replicated, so step 3 copies them.")
    chat.finish()


def _dark_theme(chat: ScriptedChat) -> None:
    chat.prompt("Add a dark theme that follows the system setting.", files=["web/theme.css"], rules=["frontend.mdc"])
    chat.todos({"Add dark colours": "in_progress", "Check contrast": "pending"})
    chat.edit_file("web/theme.css", THEME, THEME + DARK_THEME)
    chat.shell("npm run test:contrast", "24 pages checked, 0 below 4.5:1\n")
    chat.todos({"Add dark colours": "completed", "Check contrast": "completed"})
    chat.say("The shop now follows the system's theme, with no JavaScript. All 24 pages pass the contrast check.")
    chat.finish()


def _rounding(chat: ScriptedChat) -> None:
    chat.prompt("Three items at 0.99 with 20% VAT: we show 0.60, the accountant gets 0.59. Who is right?")
    chat.think("0.198 rounds to 0.20, three times 0.60. On the total, 2.97 gives 0.594, so 0.59.", 1.8)
    chat.say(
        "Both, by different methods:\n\n"
        "- **Per line**, as we do: 0.198 rounds to 0.20, and three of those are 0.60.\n"
        "- **On the total**: 20% of 2.97 is 0.594, which rounds to 0.59.\n\n"
        "Pick one with the accountant, and use it for invoices and reports alike."
    )
    chat.finish()


def _docker_image(chat: ScriptedChat) -> None:
    chat.prompt("The web image is 1.3 GB. Make it smaller.", files=["web/Dockerfile"])
    chat.read_file("web/Dockerfile", DOCKERFILE)
    chat.edit_file("web/Dockerfile", DOCKERFILE, DOCKERFILE_SLIM)
    chat.ask_approval("docker build -q -t web web && docker images web --format '{{.Size}}'")
    chat.approve("262MB\n")
    chat.say("It is **262 MB** now. The build runs in its own stage, so compilers and dev packages stay behind.")
    chat.finish()
    chat.archive()
