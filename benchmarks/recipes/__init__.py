"""Record real tools failing on small broken projects. The labels are model-labelled.

In a batch file, `[tool]` holds settings for all of a tool's families and `[tool.family]` overrides
them (see `Recipe`). A family's look-alikes are `faults.NAME = [cause, fix, argument, ...]`, and
every second one is stored. These marks are replaced in commands, files and arguments:

    @1@, @2@ ...      the fault's arguments; a list becomes lines, shuffled for each run
    @project@ @file@  a project name and a file stem, which may change between runs
    @n@               a number that changes between runs
    @pad@             some comment lines, which move the line numbers
    @flags@           one of the recipe's `flags`, or nothing
    @extra@           the recipe's `extra` (code that draws an unrelated warning), or nothing
    @mock@            a loopback server's host:port; it answers 404, or NNN to a fault named NNN
    @closed@          a loopback port that the recorder holds without listening
    @free@            an unused loopback port, for a server that the fault starts

A batch file is a program: its commands run in a shell with your rights.
"""
