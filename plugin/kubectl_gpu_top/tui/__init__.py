"""The live view. `frames` prepares text away from the keyboard's thread; the rest only picks and draws it."""
