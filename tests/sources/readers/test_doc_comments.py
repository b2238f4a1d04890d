import pytest

from memory_pipeline.sources.readers import UnreadableError
from memory_pipeline.sources.readers.doc_comments import read_go, read_python, read_rust

RUST = """\
//! The crate.

// Not documentation.
//// Nor this.
const RAW: &str = r#"
/// In a raw string. "
"#;
const QUOTE: char = '"';
/* A /* nested */ comment.
/// In a comment.
*/
/// Retries a call.
///
/// # Panics
#[inline]
/// Never.
#[cfg(all(unix,
    test))]
pub const fn retry<'a, T>(call: &'a T,
    times: u8) -> Result<T, Error> { "/// In a string." }

/**
 * A budget.
 */
struct Budget {
    /// Tokens left.
    pub tokens: [u8; 2],
}
"""

GO = """\
// Copyright is no documentation.

// Package shop sells.
package shop

var usage = `
// In a string.
func Fake() {}
`

// Close ends it.
//
//go:noinline
func (c *Cart[T]) Close(
	force bool) error {
	// Inside a body.
	var open bool
	return nil
}

/* Cart holds items. */
type Cart struct {
	// Items are counted.
	Items int // Trailing.
	Total int
}

const (
	// Max is the limit.
	Max = 3
)
"""

PYTHON = '''\
"""The module."""
PATTERN = "\\d"
"""Finds digits."""
# Not documentation.
class Cart(Base):
    """Holds items.

    # Not a heading
    """
    if True:
        async def close(self, *, force: bool = False) -> None:
            "Ends it."
            def inner():
                """Out of reach."""
    def bare(self): return "No docstring."
'''


def found(reader, text):
    [entry] = reader(text, "f")
    assert entry.level == "L2"
    return [(part.title, part.text, part.lines) for part in entry.parts]


def test_rust_gives_its_doc_comments_and_nothing_from_strings_or_plain_comments():
    retry = "pub const fn retry<'a, T>(call: &'a T, times: u8) -> Result<T, Error>"
    assert found(read_rust, RUST) == [
        ("f", "The crate.", (1, 1)),
        ("f > retry", f"{retry}\nRetries a call.\n\n# Panics\nNever.", (12, 16)),
        ("f > Budget", "struct Budget\nA budget.", (22, 24)),
        ("f > tokens", "pub tokens: [u8; 2]\nTokens left.", (26, 26)),
    ]


def test_go_gives_the_comments_right_above_declarations_and_members():
    assert found(read_go, GO) == [
        ("f > shop", "package shop\nPackage shop sells.", (3, 3)),
        ("f > Cart.Close", "func (c *Cart[T]) Close( force bool) error\nClose ends it.", (11, 13)),
        ("f > Cart", "type Cart struct\nCart holds items.", (21, 21)),
        ("f > Items", "Items int\nItems are counted.", (23, 23)),
        ("f > Max", "Max\nMax is the limit.", (29, 29)),
    ]


def test_python_gives_the_docstrings_of_what_can_be_imported(recwarn):
    close = "async def Cart.close(self, *, force: bool=False) -> None"
    assert found(read_python, PYTHON) == [
        ("f", "The module.", (1, 1)),
        ("f > PATTERN", "PATTERN\nFinds digits.", (2, 3)),
        ("f > Cart", "class Cart(Base)\nHolds items.\n\n# Not a heading", (5, 9)),
        ("f > Cart.close", f"{close}\nEnds it.", (11, 12)),
    ]
    assert not recwarn


def test_python_that_does_not_parse_is_refused_by_its_line():
    with pytest.raises(UnreadableError, match="not valid Python at line 2"):
        found(read_python, "x = 1\nprint 'old'\n")
