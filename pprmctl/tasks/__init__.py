"""What kind of problem is solved: how it is asked, split into steps and graded."""
