"""The `habitus` command."""

import gc
import io
import os
import sys


def main() -> None:
    # A fetch makes thousands of short-lived messages, and imports make far more that last. At the
    # default threshold, collecting them in vain takes about as long as making them.
    gc.set_threshold(100_000)
    from habitus.cli.commands import app
    from habitus.monitoring.logs import fatal
    from state.errors import HabitusError

    gc.freeze()  # Nor need later collections, or those at exit, look through the modules again.
    # Once a block this large has been freed, glibc keeps a batch's memory for the next one, where
    # it would hand it back and fault it in again. See M_MMAP_THRESHOLD in mallopt(3).
    bytes(30 << 20)
    os.umask(0o077)  # Outputs, reports and backups are personal data.
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack the letters of an id.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="habitus")
    except HabitusError as error:
        fatal(str(error))
    except OSError as error:
        fatal(f"{error.filename or 'cannot go on'}: {error.strerror or error}")
