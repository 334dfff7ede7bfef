"""The small project of the demo, and what its scripted agent writes into it."""

GIT = ("git", "-c", "user.name=agent-comm demo", "-c", "user.email=demo@localhost")

MODULE, TEST_MODULE = "export.py", "test_export.py"
STUB = "def export(rows):\n    return None\n"
TEST = """import unittest

from export import export


class Export(unittest.TestCase):
    def test_a_row_is_a_line(self):
        self.assertEqual(export([[1, 2], [3, 4]]), "1,2\\n3,4")
"""

FIRST_SUBJECT = "Export rows as CSV"
FIRST = """def export(rows):
    return "\\n".join(",".join(map(str, row)) for row in rows)
"""

CORRECTION = "Let the caller choose the separator, too."
SECOND_SUBJECT = "Let the caller choose the separator"
SECOND = """def export(rows, separator=","):
    return "\\n".join(separator.join(map(str, row)) for row in rows)
"""
