"""Events in the local calendar, ICS feeds and CalDAV servers."""
