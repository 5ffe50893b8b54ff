"""What each release promised, recorded from that release. A recording is never made again."""
