"""Tasks from the cited papers, as Gymnasium environments. Importing this package registers them."""

import gymnasium

gymnasium.register("hardwire/Gesture-v0", "hardwire.worlds.gesture:Gesture", max_episode_steps=5)
