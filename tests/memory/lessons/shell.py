"""Report runs and make edits in a checkout, as a user of `Memory.capture` would."""

from tests.support import write
from tests.support.failure_outputs import missing

A, B = missing("yaml"), "app.py:3: error: Name 'total' is not defined\n"
FILES = {
    "app.py": "rate = 1\nname = 'shop'\n\n\nsize = 2\n",
    "util.py": "x = 1\n",
    "README.md": "Shop\n",
}


class Shell:
    """Captures runs in one checkout."""

    def __init__(self, memory, folder):
        self.memory, self.folder = memory, folder

    def fails(self, output=A, cmd="pytest", exit=1):
        return self.memory.capture(cmd, exit=exit, output=output, cwd=self.folder)

    def passes(self, cmd="pytest", output="3 passed"):
        return self.fails(output, cmd, 0)

    def edit(self, old, new, name="app.py"):
        write(self.folder, {name: (self.folder / name).read_text().replace(old, new)})

    def fixes(self):
        return [lesson.fix for lesson in self.memory.resolve().lessons]

    def learns(self, wrong, error, *then):
        """Fail, run some commands that pass, and return the advice that came of it."""
        self.fails(error, wrong)
        for command in then:
            self.passes(command)
        return [lesson for lesson in self.memory.resolve().lessons if lesson.kind != "work"]
