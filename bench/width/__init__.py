"""Every public call at three sizes, beside what a user would run instead."""
