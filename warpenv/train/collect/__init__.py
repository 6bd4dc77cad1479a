"""Acting in a simulator, keeping what happened, and drawing minibatches from it."""
