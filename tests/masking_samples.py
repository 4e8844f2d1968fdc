"""How much of a sample is masked: python -m tests.masking_samples FOLDER

The folder has `secrets.jsonl`, whose rows hold <SECRET> or <HEX> in the place of a credential, and `harmless.txt`.
"""

import json
import random
import string
import sys
from pathlib import Path

from skillspec_otel.wire.masking import Masker
from skillspec_otel.wire.policy import Policy
from tests.support.runs import compact

DRAWS = 20


def leaking_forms(folder, secret, hex_secret):
    """Those whose value leaves in a row or, for a command, in a task's text."""
    leaking = []
    for sample in forms_in(folder):
        row = compact(sample["row"]).replace("<SECRET>", secret).replace("<HEX>", hex_secret)
        (sent,) = Masker(Policy()).records("ledger", [row.encode()])
        sent = sent.decode() + Masker(Policy()).text(str(json.loads(row).get("command", "")))
        if secret in sent or hex_secret in sent:
            leaking.append(sample["form"])
    return leaking


def forms_in(folder):
    return [json.loads(line) for line in (folder / "secrets.jsonl").read_text().splitlines()]


def random_secrets():
    rng = random.Random(1)
    for _ in range(DRAWS):
        yield "".join(rng.choices(string.ascii_letters + string.digits, k=16)), rng.randbytes(16).hex()


def share_of_secrets_masked(folder, secrets=None):
    secrets = list(secrets or random_secrets())
    return 1 - sum(len(leaking_forms(folder, *pair)) for pair in secrets) / len(secrets) / len(forms_in(folder))


def harmless_tasks(folder):
    return (folder / "harmless.txt").read_text().splitlines()


def harmless_but_masked(folder):
    return [masked for task in harmless_tasks(folder) if (masked := Masker(Policy()).text(task)) != task]


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    _, hex_secret = next(random_secrets())
    print(f"Of {len(forms_in(folder))} forms, with random values: {share_of_secrets_masked(folder):.1%}")
    for weak in "hunter2", "swordfish":
        print(f"... with {weak}: {share_of_secrets_masked(folder, [(weak, hex_secret)]):.1%}")
    print("Not masked:", sorted({form for pair in random_secrets() for form in leaking_forms(folder, *pair)}))
    print(f"Of {len(harmless_tasks(folder))} harmless tasks: {len(harmless_but_masked(folder))}")
    print(*harmless_but_masked(folder), sep="\n")
