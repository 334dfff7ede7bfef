from agent_comm_mcp.server import main

main()
