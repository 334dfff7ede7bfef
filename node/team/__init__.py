"""Spaces, presence and handoffs.

A space or handoff is a log of events. The node that created it is its leader (users see the word "home"): it checks
each agent's command and appends it as an event (leader.py). Other nodes are followers, and copy the log (follower.py).
space_state.py and handoff_state.py say what the events mean; spaces.py and handoffs.py are what agents call.
Beside its log a space has notes (notes.py, note_sync.py), which context.py gives to a joiner with the earlier posts.
A person can give a log another leader (moves.py); election.py has how the nodes then agree on one.
"""
