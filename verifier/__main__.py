"""Where the command's process begins."""


def start() -> None:
    """Ctrl-C may come before there is a command to heed it."""
    try:
        from verifier.cli.main import main

        main()
    except KeyboardInterrupt:
        raise SystemExit(130) from None


if __name__ == "__main__":
    start()
