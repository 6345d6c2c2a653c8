from lavis_hybridprompt.cli.main import main

main()
