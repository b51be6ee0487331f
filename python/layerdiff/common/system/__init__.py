"""Every call to the operating system that differs between Linux, macOS and Windows."""

from .machine import architecture, cpu_name, name
from .processes import (
    Finished,
    Helper,
    end_own_tree,
    lead_a_group,
    process_id,
    run_command,
    wait_until_orphaned,
)
from .signals import (
    end_on_lost_signals,
    ignore_interrupts,
    prompt_interrupts,
    unwind_when_terminated,
)
from .storage import flush_to_disk, free_bytes, lock, release_pages, remove_unless_held
from .streams import outlive_readers, standard_error_of, take_standard_streams

__all__ = [
    "Finished",
    "Helper",
    "architecture",
    "cpu_name",
    "end_on_lost_signals",
    "end_own_tree",
    "flush_to_disk",
    "free_bytes",
    "ignore_interrupts",
    "lead_a_group",
    "lock",
    "name",
    "outlive_readers",
    "process_id",
    "prompt_interrupts",
    "release_pages",
    "remove_unless_held",
    "run_command",
    "standard_error_of",
    "take_standard_streams",
    "unwind_when_terminated",
    "wait_until_orphaned",
]
