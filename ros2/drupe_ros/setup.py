from setuptools import setup

setup(
    name="drupe_ros",
    version="0.1.0",
    packages=["drupe_ros"],
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/drupe_ros"]),
        ("share/drupe_ros", ["package.xml"]),
        ("share/drupe_ros/launch", ["launch/drupe.launch.xml"]),
        ("share/drupe_ros/config", ["config/drupe.yaml"]),
    ],
    license="Apache-2.0",
    entry_points={"console_scripts": ["drupe_node = drupe_ros.node:main"]},
)
