"""The words of a short code: 256 for each place, which makes 16 bits.

They are part of the protocol, so none may ever change. No word is in both lists or begins another, and no single slip
(a letter added, dropped, changed or swapped with the next) turns one into another.
"""

_FIRST = """
    acorn almond amber apple apricot arctic atomic autumn avocado awesome bacon bamboo banana barley basil biscuit
    blazing blizzard blossom bouncy brave breeze bright bronze brownie butter cabbage cactus candy canyon caramel
    cardboard careful carrot cashew cavern celery cheddar cheerful cherry chestnut classic cloud clover coconut
    coffee comet cookie copper cosmic cotton crater crimson crystal cupcake curious custard daisy dancing daring
    denim diamond digital dizzy dumpling eager early eclipse electric emerald famous fancy floating fluffy flying
    foggy forest formal fresh friendly frost frozen galaxy garden garlic gentle giant ginger glacier glowing golden
    graceful grand granite grape gravy happy harvest hazel helpful hidden honest honey horizon hungry iceberg indigo
    island ivy jasmine joyful juggling jumbo jumping jungle juniper ketchup lagoon lavender lemon lentil lettuce
    lilac liquid little lively lotus lucky magic magnetic mango maple marble massive meadow melon midnight mighty
    mobile modern monsoon morning mountain muffin mushroom musical narrow nifty noodle nutmeg oatmeal ocean olive
    onion orange orbit orchid pancake papaya paprika parsley pasta patient peanut pebble pepper perfect pickle pizza
    planet plastic playful plump polished polite popcorn potato pretzel proud public pudding pumpkin purple quick
    radish rainbow raisin rapid river rosemary round royal ruby rusty salad sandwich sausage scarlet secret sesame
    shadow sharp silver simple singing sleepy smiling smooth snowflake solid speedy spicy spinach splendid spotted
    square steady storm striped strong sturdy sugar summer sunflower sunset super swift syrup thirsty thunder tiny
    tornado triple tropical tulip tundra turnip twisted upbeat urban useful valley vanilla velvet vinegar vintage
    violet vivid volcano waffle walnut waterfall willow winter wooden yellow
"""
_SECOND = """
    acrobat airport alpaca anchor antelope anvil apron armchair artist astronaut athlete baboon backpack badger
    bakery balcony balloon banjo barrel basket bathtub beaver bicycle blanket bobcat bookcase bottle bracelet bridge
    bucket buffalo bulldog cabinet camel camera canary candle captain carpet castle catfish cheetah chicken chimney
    chipmunk chopstick circus cobra college compass cottage cowboy crayon cricket crocodile curtain cushion dentist
    detective dinosaur doctor dolphin donkey doorbell dragon drum duckling eagle elephant engine envelope explorer
    eyebrow factory falcon farmer feather ferret firefly firework flamingo football freezer funnel furnace gadget
    gazelle giraffe goblin goggles goldfish goose gorilla guitar hammer hammock hamster handbag hedgehog helmet
    heron highway hippo hornet hotel igloo iguana insect inventor jackal jacket jaguar jellyfish jigsaw kangaroo
    kayak kettle keyboard kitchen kitten kiwi koala ladder ladybug lamp lantern laptop leopard library lighthouse
    lion lizard lobster magpie mailbox mammoth market mattress meerkat mermaid microphone mirror mosquito museum
    napkin necklace needle newspaper ninja notebook octopus office ostrich otter oyster padlock paintbrush palace
    panda panther parachute peacock pelican pencil penguin piano pigeon pilot pirate poet postcard puppy puzzle
    pyramid python rabbit radio raven reindeer ribbon robin robot rocket rooster saddle sailboat salmon sardine
    saxophone scarf school scooter scorpion seagull sheriff shovel shrimp skateboard slipper snail snowman sofa
    spaceship sparrow spatula spider sponge squid squirrel stadium starfish station statue studio submarine suitcase
    swan table tadpole taxi teacher teacup teapot telescope temple ticket tiger toaster toothbrush tortoise tourist
    tower tractor trombone trophy trumpet turkey turtle umbrella umpire uncle unicorn viking village violin vulture
    wagon wallet walrus weasel whistle windmill window wombat workshop zebra
"""

FIRST, SECOND = tuple(_FIRST.split()), tuple(_SECOND.split())
