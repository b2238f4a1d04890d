"""The commands of `mem`, each with the module that has it."""

from memory_pipeline.cli.app import LazyGroup

group = LazyGroup(
    "mem",
    {
        "run": "watching",
        "lookup": "failures",
        "teach": "failures",
        "sig": "failures",
        "rules": "failures",
        "capture": "watching",
        "resolve": "watching",
        "context": "context",
        "materialize": "context",
        "install": "agents",
        "uninstall": "agents",
        "hook": "agents",
        "mcp": "agents",
        "mine": "agents",
        "doctor": "doctor",
        "learn": "learn",
        "unlearn": "learn",
        "add": "records",
        "query": "query",
        "show": "records",
        "forget": "records",
        "vault": "upkeep",
        "status": "upkeep",
        "verify": "upkeep",
        "rebuild": "upkeep",
        "serve": "serve",
        "token": "tokens",
    },
    help="Poimen's memory: learn fixes and notes, and find them again.",
    epilog='\b\nExample:\n  mem run -- pytest\n  mem learn notes/\n  mem query "port in use"',
)
