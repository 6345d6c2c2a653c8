"""Decoders over a few letters, small enough for every answer to be scored."""

from itertools import product

import numpy as np
import torch


class Letters:
    """One token a letter. A capital in the alphabet is another way to write the same answer."""

    def __init__(self, alphabet="abc", longest_answer=4):
        self.alphabet, self.longest_answer = alphabet, longest_answer
        self.end, self.banned = len(alphabet), [len(alphabet) + 1]

    def encode_answer(self, answer):
        places = (self.alphabet.find(letter) for letter in answer.lower()[: self.longest_answer])
        return tuple(self.banned[0] if place < 0 else place for place in places)

    def decode_answer(self, tokens):
        return "".join(self.alphabet[token] for token in tokens).lower()

    def can_write(self, answer):
        return 0 < len(answer) <= self.longest_answer and set(answer.lower()) <= set(self.alphabet)

    def all_answers(self):
        lengths = range(1, self.longest_answer + 1)
        return [tokens for length in lengths for tokens in product(range(self.end), repeat=length)]


class RandomDecoding:
    """A distribution for each question and prefix, the same whenever it is asked."""

    def __init__(self, seed, tokenizer, sharpness=2.0):
        self.seed, self.end, self.sharpness, self.asked = seed, tokenizer.end, sharpness, []

    def row(self, question, prefix):
        rng = np.random.default_rng([self.seed, question, len(prefix), *prefix])
        logits = self.sharpness * rng.normal(size=self.end + 2)
        return logits - np.logaddexp.reduce(logits)

    def total(self, question, tokens):
        return sum(self.row(question, tokens[:n])[token] for n, token in enumerate((*tokens, self.end)))

    def next_tokens(self, prefixes):
        self.asked += prefixes
        return torch.from_numpy(np.stack([self.row(*pair) for pair in prefixes]))

    def log_probabilities(self, answers):
        return torch.tensor([self.total(*pair) for pair in answers])
