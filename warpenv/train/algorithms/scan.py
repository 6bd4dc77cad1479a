"""Discounted sums over the time axis of a rollout, without a loop over its steps."""

from torch import Tensor


def discounted_sums(terms: Tensor, discounts: Tensor) -> Tensor:
    """Solve `x[t] = terms[t] + discounts[t] * x[t + 1]`, with 0 after the end, overwriting both arguments.

    All three are (steps, ...). This is Brent and Kung's scan: it takes linear work, in a number of launches
    that is logarithmic in the steps.
    """
    steps = len(terms)
    spans = [1 << level for level in range((steps - 1).bit_length())]
    # Join neighbouring stretches of 1, 2, 4, ... steps, each into its first step.
    for span in spans:
        early, late = slice(0, steps - span, 2 * span), slice(span, steps, 2 * span)
        terms[early].addcmul_(discounts[early], terms[late])
        discounts[early].mul_(discounts[late])
    # Then give each stretch that is still incomplete the finished sum that follows it.
    for span in reversed(spans[:-1]):
        early, late = slice(span, steps - span, 2 * span), slice(2 * span, steps, 2 * span)
        terms[early].addcmul_(discounts[early], terms[late])
    return terms
