import setuptools

setuptools.setup(name="sluice", version="1", packages=["sluice"])
