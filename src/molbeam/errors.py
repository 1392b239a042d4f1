"""The failures that molbeam explains instead of showing a traceback."""

import errno


class UserError(Exception):
    """Something the user can put right. The message names the cause and the fix."""

    exit_status = 2


class RecordError(Exception):
    """One record cannot be used. The message is `reason` or `reason: detail`; summaries count by the reason."""


class BadFileError(UserError):
    """A whole input file cannot be read."""


class UnavailableError(UserError):
    """The store, the model server or a cluster failed; the same command may work later."""


class DamagedOutputError(UserError):
    """A stored file is missing or differs from its manifest. The output is marked, so the next run rebuilds it."""


class VersionWithdrawnError(UserError):
    """The model server no longer has the version that a job pinned."""


def from_os_error(error: OSError) -> UserError:
    place = f" ({error.filename})" if error.filename else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return UserError(
            f"The disk is full{place}. Free some space, perhaps with `molbeam prune`, or point TMPDIR at a "
            "larger disk. "
            "Finished work is kept."
        )
    return UserError(f"{error.strerror or error}{place}. Check the path and its permissions.")
