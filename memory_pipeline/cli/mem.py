"""`mem`."""

import sys

from memory_pipeline.cli import ending, output


def main() -> None:
    ending.run(_dispatch)


def _dispatch() -> int:
    if sys.argv[1:2] == ["lookup"]:
        from memory_pipeline.cli.recall import plain_options, recall

        if (options := plain_options(sys.argv[2:])) is not None:
            output.mode["json"] = options.pop("json", False)
            return recall(**options)
    from memory_pipeline.cli.mem_commands import group

    return group.status()


if __name__ == "__main__":
    main()
