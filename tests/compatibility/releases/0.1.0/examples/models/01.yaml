{provider: anthropic, model: claude-opus-5-6, effort: high, thinking: adaptive}
