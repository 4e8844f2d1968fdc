"""What the commands do: export, follow, import, align and doctor."""
