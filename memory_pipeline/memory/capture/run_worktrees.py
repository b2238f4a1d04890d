"""Run git safely in a worktree whose files a confined agent has written.

Git runs programs that its settings name. Outside the sandbox, neither those settings nor those
programs may be the agent's.
"""

import os
import re
import shlex
import subprocess
from pathlib import Path

from memory_pipeline.system.git import enclosing_repository

# These look for no code in the folder that they start in, and do look there for the file.
_SELF_CONTAINED = re.compile(r"\W?(/\S*/)?git-(lfs|crypt)\W")


def is_run_worktree(folder: Path) -> bool:
    return os.path.exists(folder.parent / f".{folder.name}" / "git-dir")


def filter_options(worktree: Path) -> list[str]:
    """Return options for git that start the user's filters in the user's own checkout.

    In the worktree, one such as `python -m nbstripout` would run a file of the agent's.
    """
    if not (is_run_worktree(worktree) and (repository := enclosing_repository(worktree))):
        return []
    names = r"^filter\..*\.(clean|smudge|process)$"
    command = ["git", f"--git-dir={repository.git_dir}", "config", "--null", "--get-regexp", names]
    printed = os.fsdecode(subprocess.run(command, capture_output=True).stdout)
    filters = dict(entry.partition("\n")[::2] for entry in printed.split("\0"))
    main = repository.main_folder()
    start = shlex.quote(str(repository.git_dir if main == worktree else main))
    moved = (
        f"{name}=cd {start} && {line}"
        for name, line in filters.items()
        if line and not _SELF_CONTAINED.match(line)
    )
    return [word for setting in moved for word in ("-c", setting)]
