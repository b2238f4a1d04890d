{provider: command, argv: [my-agent, --print]}
