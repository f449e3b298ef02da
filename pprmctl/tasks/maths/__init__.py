"""The maths task: finds a solution's final answer and compares it with the gold one."""
