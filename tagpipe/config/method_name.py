"""A method as the user writes it: `gca+ifl`, or with settings of its own, `gca+ifl:epochs=50`."""

import re
from typing import NamedTuple, Self

from tagpipe.config.model_spec import split_options
from tagpipe.config.registry import CORRECTIONS, METHODS

IMPORT_PATH = re.compile(r"([A-Za-z_][\w.]*):([A-Za-z_]\w*)(?=$|[+:])")  # package.module:Class, before any settings


class MethodName(NamedTuple):
    base: str
    corrections: tuple[str, ...] = ()
    changes: tuple[tuple[str, str], ...] = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        """Only splits the text, so that a result opens without the package that its method came from."""
        name, own = split_options(text)
        base, *added = (part.strip() for part in name.lower().split("+"))
        return cls(base, tuple(sorted(set(added))), tuple(own.items()))

    def checked(self) -> Self:
        METHODS.check(self.base)
        for correction in self.corrections:
            CORRECTIONS.check(correction)
        return self

    @property
    def uncorrected(self) -> "MethodName":
        """A correction's settings start with its name, and go with it."""
        prefixes = tuple(f"{correction}_" for correction in (*CORRECTIONS.built_in, *self.corrections))
        return MethodName(self.base, (), tuple(pair for pair in self.changes if not pair[0].startswith(prefixes)))

    def __str__(self) -> str:
        return "+".join([self.base, *self.corrections]) + "".join(f":{key}={value}" for key, value in self.changes)
