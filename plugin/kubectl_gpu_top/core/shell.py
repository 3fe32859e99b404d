"""Text that ends up in the user's shell: the commands that we suggest, and the words that Tab offers."""

import itertools
import re
import shlex

_PLAIN_WORD = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:/@-]*")
_PLACEHOLDER = "NAME"


def command(template: str, *values: object) -> str:
    """A command that is safe to paste, such as `command("kubectl describe pod {} -n {}", name, namespace)`.

    The template is a constant, whose words are separated by spaces. Each `{}` takes the next value, which stays
    within that word whatever it holds. Quotes don't stop a program from reading a word that begins with a dash as
    a flag. No object has such a name, so a placeholder stands in for it. A list gives a word for each value.
    """
    remaining = iter(values)
    words = []
    for pattern in template.split():
        match list(itertools.islice(remaining, pattern.count("{}"))):
            case [list(several)]:
                words += [_word(pattern, value) for value in several]
            case own_values:
                words.append(_word(pattern, *own_values))
    return shlex.join(words)


def _word(pattern: str, *values: object) -> str:
    word = pattern.format(*values)
    would_become_a_flag = word.startswith("-") and not pattern.startswith("-")
    return _PLACEHOLDER if would_become_a_flag else word


def is_plain(word: str) -> bool:
    """Whether every shell reads the word as itself, without quotes."""
    return _PLAIN_WORD.fullmatch(word) is not None
