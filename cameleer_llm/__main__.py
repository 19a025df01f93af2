from cameleer_llm.cli import main

main()
