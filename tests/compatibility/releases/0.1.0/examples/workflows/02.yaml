version: 1
name: parser-fixes
models:
  default: {provider: anthropic, model: claude-sonnet-5-6, effort: medium}
  implement: {provider: command, argv: [my-agent, --print]}
budget: {attempts: 3, tokens: 400000, minutes: 30}
copy: [.env.test]
env: [DATABASE_URL]
setup:
  - run: uv sync
verify:
  - run: uv run --no-sync pytest -q
phases:
  - id: T0
    steps:
      - {id: T0.1, goal: Accept empty input.}
      - id: T0.2
        goal: Report the column of a syntax error.
        after: [T0.1]
        budget: {minutes: 10}
        verify: [{run: "grep -q column docs/errors.md"}]
