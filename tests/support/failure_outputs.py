"""Outputs of failed commands. `{dir}` and `{line}` stand for what changes between runs."""

from typing import NamedTuple


class Sample(NamedTuple):
    tool: str
    template: str
    detail: str
    """The text that determines the fix, and must appear in the summary."""
    other: str
    """An alternative detail, which needs a different fix."""

    def text(self, dir="/home/ada/shop", line=12, detail=None):
        marks = {"{dir}": dir, "{line}": str(line), "{detail}": detail or self.detail}
        text = self.template
        for mark, value in marks.items():
            text = text.replace(mark, value)
        return text


def missing(module, folder="/srv/shop"):
    return (
        f'Traceback (most recent call last):\n  File "{folder}/app.py", line 1, in <module>\n'
        f"    import {module}\nModuleNotFoundError: No module named '{module}'\n"
    )


SAMPLES = {
    "python": Sample(
        "python",
        """Traceback (most recent call last):
  File "{dir}/app/settings.py", line {line}, in load
    return os.environ[name]
KeyError: '{detail}'

The above exception was the direct cause of the following exception:

Traceback (most recent call last):
  File "{dir}/main.py", line 3, in <module>
    load()
RuntimeError: cannot start
""",
        "status",
        "REDIS_URL",
    ),
    "python-none": Sample(
        "python",
        """Traceback (most recent call last):
  File "{dir}/main.py", line {line}, in first
    return {detail}[0]
TypeError: 'NoneType' object is not subscriptable
""",
        "cursor.fetchone()",
        "pattern.match(text)",
    ),
    "pytest": Sample(
        "pytest",
        """==== test session starts ====
rootdir: {dir}
==== FAILURES ====
____ {detail} ____

    def test():
>       assert total() == 3
E       assert 2 == 3

{dir}/tests/test_cart.py:{line}: AssertionError
==== 1 failed, 8 passed in 0.{line}s ====
""",
        "test_counts_gifts",
        "test_counts_returns",
    ),
    "cargo": Sample(
        "cargo",
        """   Compiling shop v0.{line}.0 ({dir})
warning: unused variable: `spare`
error[E0308]: mismatched types
 --> src/main.rs:{line}:18
  |
{line} |     let n: u8 = read();
  |            --   ^^^^^^ expected `u8`, found `{detail}`

error: could not compile `shop` (bin "shop") due to 1 previous error
""",
        "String",
        "Option<u8>",
    ),
    "linker": Sample(
        "gcc",
        """/usr/bin/ld: /tmp/cc{line}Xq.o: in function `main':
{dir}/main.c:{line}: undefined reference to `{detail}'
collect2: error: ld returned 1 exit status
make: *** [Makefile:{line}: shop] Error 1
""",
        "pow",
        "dlopen",
    ),
    "header": Sample(
        "gcc",
        "{dir}/tls.c:{line}:10: fatal error: {detail}: No such file or directory\n",
        "openssl/ssl.h",
        "mbedtls/ssl.h",
    ),
    "javac": Sample(
        "javac",
        """{dir}/App.java:{line}: error: cannot find symbol
    var all = make();
              ^
  symbol:   class {detail}
  location: class App
1 error
""",
        "Instant",
        "Optional",
    ),
    "java": Sample(
        "java",
        """Exception in thread "main" java.lang.IllegalStateException: Cannot start
\tat App.main(App.java:{line})
Caused by: java.lang.ClassNotFoundException: {detail}
\t... 2 more
""",
        "org.h2.Driver",
        "org.sqlite.JDBC",
    ),
    "node": Sample(
        "node",
        """node:internal/process/task_queues:{line}
TypeError: fetch failed
    at async main ({dir}/index.js:{line}:3) {
  [cause]: Error: connect ECONNREFUSED 127.0.0.1:{detail}
}

Node.js v22.{line}.0
""",
        "5432",
        "6379",
    ),
    "go": Sample(
        "go",
        """=== RUN   TestTotal
    cart_test.go:{line}: got {detail}, want "12.00"
--- FAIL: TestTotal (0.{line}s)
FAIL
FAIL\texample.test/shop\t0.{line}s
""",
        '"12"',
        '"11.99"',
    ),
    "jest": Sample(
        "jest",
        """FAIL {dir}/cart.test.js
  ● cart › adds tax

    expect(received).toBe(expected)

    Expected: 1200
    Received: {detail}

      at Object.toBe (cart.test.js:{line}:19)

Test Suites: 1 failed, 1 total
""",
        "1000",
        "NaN",
    ),
    "npm": Sample(
        "npm",
        """npm error Missing script: "{detail}"
npm error
npm error A complete log of this run can be found in: {dir}/.npm/{line}-debug-0.log
""",
        "deploy",
        "serve",
    ),
    "curl": Sample("curl", "curl: (22) The requested URL returned error: {detail}\n", "403", "502"),
    "terraform": Sample(
        "terraform",
        """╷
│ Error: Missing required argument
│
│   on main.tf line {line}, in resource "aws_instance" "web":
│   {line}: resource "aws_instance" "web" {
│
│ The argument "{detail}" is required, but no definition was found.
╵
""",
        "ami",
        "instance_type",
    ),
    "shell": Sample(
        "bash",
        "rm: cannot remove 'old-{line}': No such file or directory\n"
        "{dir}/deploy.sh: line {line}: {detail}: command not found\n",
        "jq",
        "yq",
    ),
    "route": Sample(None, "gateway: GET {detail} failed with 500\n", "/api/users", "/api/orders"),
    "index": Sample(None, "error: no such index [{detail}]\n", "orders", "users"),
    "unknown tool": Sample(
        None,
        "Loading {dir}/site.frob\nfrob: cannot use plugin '{detail}' (pid {line}, 0x7ffd{line}a0)\n"
        "frob: exiting with status 3\n",
        "sass",
        "less",
    ),
}
