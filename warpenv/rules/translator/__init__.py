"""From Python rules to the team API's C++. docs/architecture.md has the stages."""
