"""`mem`."""

import gc
import os
import sys


def main() -> None:
    if sys.argv[1:2] == ["hook"] and not {"-h", "--help"} & set(sys.argv):
        from memory_pipeline.integrations.hook import hook

        os._exit(hook(sys.argv[2:]))  # It has written all that it will, and has nothing to close.
    from memory_pipeline.cli import ending

    ending.run(_dispatch)


def _dispatch() -> int:
    if sys.argv[1:2] == ["lookup"]:
        from memory_pipeline.cli import output
        from memory_pipeline.cli.recall import plain_options, recall

        if (options := plain_options(sys.argv[2:])) is not None:
            output.mode["json"] = options.pop("json", False)
            return recall(**options)
    if sys.argv[1:2] == ["query"]:
        gc.disable()  # It is mostly imports, in which the collector finds nothing, and soon ends.
        from memory_pipeline.cli import output
        from memory_pipeline.cli.finding import find, plain_query

        if (options := plain_query(sys.argv[2:])) is not None:
            output.mode["json"] = options.pop("json", False)
            find(**options)
            return 0
    from memory_pipeline.cli.mem_commands import group

    return group.status()


if __name__ == "__main__":
    main()
