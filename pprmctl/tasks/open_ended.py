"""SHIM"""

from pprmctl.tasks.task import OpenEnded as OpenEnded
