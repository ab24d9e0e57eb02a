"""Reads what mqadmin prints."""

import re


def rows(output, *start):
    """The lines whose first words are `start`, each as the list of its other words."""
    lines = (line.split() for line in output.splitlines())
    return [words[len(start) :] for words in lines if words and words[: len(start)] == list(start)]


def pairs(output, separator):
    """The lines of the form "name <separator> value"."""
    return dict(re.findall(rf"^(\S.*?) *{separator} +(.*?) *$", output, re.MULTILINE))
