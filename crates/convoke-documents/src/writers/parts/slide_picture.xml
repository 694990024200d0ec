<p:pic>
  <p:nvPicPr><p:cNvPr id="{id}" name="Picture {id}" descr="{description}"/><p:cNvPicPr/><p:nvPr/></p:nvPicPr>
  <p:blipFill><a:blip r:embed="{picture}"/><a:stretch><a:fillRect/></a:stretch></p:blipFill>
  <p:spPr>{frame}</p:spPr>
</p:pic>
